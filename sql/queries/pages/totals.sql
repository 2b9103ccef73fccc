-- A single row with the totals of the selected reviews. n_low counts those with 1 or 2 stars.
-- `daily` comes from daily_counts.sql. is_own marks the selected reviews, as opposed to the peer
-- apps', and n_counted is the denominator of the rate.
with counts as (
    select
        coalesce(sum(daily.n_reviews), 0) as n_reviews,
        coalesce(sum(daily.n_counted), 0) as n_counted,
        coalesce(sum(daily.n_matches), 0) as n_matches,
        coalesce(sum(daily.n_unread), 0) as n_unread,
        coalesce(sum(daily.n_low), 0) as n_low,
        sum(daily.stars) / sum(daily.n_reviews) as mean_stars,
        sum(daily.match_stars) / sum(daily.n_matches) as mean_match_stars
    from daily
    where daily.is_own
)

select
    *,
    share(n_matches, n_counted) as rate,
    share_low(n_matches, n_counted) as rate_low,
    share_high(n_matches, n_counted) as rate_high
from counts
