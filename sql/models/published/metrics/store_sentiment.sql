-- Every segment except 'all' and 'local' is an app store. missing_stars is the sum of 5 - stars.
select
    app_id,
    app_name,
    segment as store,
    aspect_id,
    aspect_name,
    grain,
    period_start,
    n_reviews,
    5 - share(missing_stars, n_reviews) as mean_stars,
    n_read,
    n_complaints,
    share(n_complaints, n_read) as complaint_rate,
    share_low(n_complaints, n_read) as complaint_rate_low,
    share_high(n_complaints, n_read) as complaint_rate_high,
    n_positive,
    is_enough(n_read) as has_enough_reviews,
    coverage,
    is_provisional,
    is_latest
from aspect_counts
where
    segment not in ('all', 'local')
    and kind = 'named'
    and grain in ('month', 'quarter', 'all', 'last_90_days')
order by grain, app_id, store, aspect_id, period_start
