-- k and n are the app's reports and readable reviews, and other_k and other_n are its peers'.
-- `gap` is the app's rate minus peer_rate, with the confidence limits `low` and `high`. peer_below
-- and peer_above are the lower and upper margins of error of peer_rate.
select
    app_id,
    app_name,
    category,
    aspects.aspect_id,
    aspects.aspect_name,
    grain,
    period_start,
    segment = 'local' as is_local_only,
    n_reviews,
    n as n_read,
    k as n_complaints,
    share(k, n) as complaint_rate,
    share_low(k, n) as complaint_rate_low,
    share_high(k, n) as complaint_rate_high,
    n_peers,
    other_n as peer_n_reviews,
    other_k as peer_n_complaints,
    peer_rate as peer_complaint_rate,
    peer_rate - peer_below as peer_complaint_rate_low,
    peer_rate + peer_above as peer_complaint_rate_high,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    is_enough(n) as has_enough_reviews,
    coverage,
    is_provisional,
    is_latest
from peer_tests
inner join aspects on level = 'aspect' and subject_id = aspects.aspect_id
order by grain, app_id, aspects.aspect_id, period_start
