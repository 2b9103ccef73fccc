-- k and n are the period's reports and readable reviews, and other_k and other_n the baseline's.
-- `gap` is k / n - other_k / other_n, with the confidence limits `low` and `high`.
select
    app_id,
    app_name,
    problems.problem_id,
    problems.problem_name,
    problems.aspect_id,
    problems.is_request,
    grain,
    period_start,
    n_reviews,
    n as n_read,
    k as n_reports,
    share(k, n) as rate,
    other_n as usual_n_reviews,
    other_k as usual_n_reports,
    share(other_k, other_n) as usual_rate,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    coverage,
    is_provisional,
    is_latest
from baseline_tests
inner join problems on level = 'problem' and subject_id = problems.problem_id
where segment = 'all'
order by grain, app_id, problems.problem_id, period_start
