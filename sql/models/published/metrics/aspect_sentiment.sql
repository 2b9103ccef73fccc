-- n_read counts the readable reviews. The segment 'all' is all of an app's reviews.
select
    app_id,
    app_name,
    aspect_id,
    aspect_name,
    kind,
    grain,
    period_start,
    n_reviews,
    n_read,
    n_positive + n_complaints + n_neutral as n_mentions,
    n_positive,
    n_negative,
    n_mixed,
    n_neutral,
    n_complaints,
    share(n_complaints, n_read) as complaint_rate,
    share_low(n_complaints, n_read) as complaint_rate_low,
    share_high(n_complaints, n_read) as complaint_rate_high,
    share(n_complaints, n_mentions) as negative_share,
    share_low(n_complaints, n_mentions) as negative_share_low,
    share_high(n_complaints, n_mentions) as negative_share_high,
    share(n_positive, n_read) as praise_rate,
    share_low(n_positive, n_read) as praise_rate_low,
    share_high(n_positive, n_read) as praise_rate_high,
    n_surge_reviews,
    is_enough(n_read) as has_enough_reviews,
    coverage,
    is_provisional,
    is_latest
from aspect_counts
where segment = 'all' and grain in ('day', 'week', 'month', 'quarter', 'all')
order by grain, app_id, aspect_id, period_start
