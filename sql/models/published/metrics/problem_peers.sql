-- k and n are the app's reports and readable reviews, and other_k and other_n are its peers'.
-- `gap` is the app's rate minus peer_rate, with the confidence limits `low` and `high`.
select
    app_id,
    app_name,
    category,
    problems.problem_id,
    problems.problem_name,
    problems.aspect_id,
    problems.is_request,
    grain,
    period_start,
    segment = 'local' as is_local_only,
    n_reviews,
    n as n_read,
    k as n_reports,
    share(k, n) as rate,
    n_peers,
    other_n as peer_n_reviews,
    other_k as peer_n_reports,
    peer_rate,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    coverage,
    is_provisional,
    is_latest
from peer_tests
inner join problems on level = 'problem' and subject_id = problems.problem_id
order by grain, app_id, period_start, problems.problem_id
