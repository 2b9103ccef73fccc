-- missing_stars is the sum of 5 - stars, which is at most 4 for one review.
with periods as (
    select
        *,
        n_read + n_unknown_language as n_scored,
        -- The complaint count is unknown without a model, or if every review is unread.
        n_read > 0 or n_reviews = 0 as has_complaint_count
    from period_totals
    where segment = 'all' and (is_latest or not starts_with(grain, 'last_'))
)

select
    app_id,
    app_name,
    grain,
    period_start,
    coverage,
    n_days,
    n_days_covered,
    n_reviews,
    n_star_only,
    5 - share(missing_stars, n_reviews) as mean_stars,
    5 - mean_high(missing_stars, missing_squares, n_reviews, 4) as mean_stars_low,
    5 - mean_low(missing_stars, missing_squares, n_reviews, 4) as mean_stars_high,
    n_read,
    if(has_complaint_count, periods.n_complaining, null) as n_complaining,
    share(periods.n_complaining, n_read) as complaining_rate,
    share_low(periods.n_complaining, n_read) as complaining_rate_low,
    share_high(periods.n_complaining, n_read) as complaining_rate_high,
    n_opinion,
    n_no_opinion,
    n_unknown_language,
    share(n_opinion, n_scored) as opinion_rate,
    share_low(n_opinion, n_scored) as opinion_rate_low,
    share_high(n_opinion, n_scored) as opinion_rate_high,
    n_surge_reviews,
    is_enough(n_reviews) as has_enough_reviews,
    is_provisional,
    is_latest
from periods
order by grain, app_id, period_start
