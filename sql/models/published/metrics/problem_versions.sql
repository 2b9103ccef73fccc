-- k and n are the reports and readable reviews of the version's first 14 days, and other_k and
-- other_n are those of the previous version.
-- `gap` is k / n - other_k / other_n, with the confidence limits `low` and `high`.
select
    app_id,
    app_name,
    app_version,
    version_order,
    versions.first_seen_on,
    problems.problem_id,
    problems.problem_name,
    problems.aspect_id,
    problems.is_request,
    n_reviews,
    n_read,
    versions.n_reports,
    share(versions.n_reports, n_read) as rate,
    share_low(versions.n_reports, n_read) as rate_low,
    share_high(versions.n_reports, n_read) as rate_high,
    n as early_n_reviews,
    k as early_n_reports,
    previous_version,
    other_n as previous_n_reviews,
    other_k as previous_n_reports,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    is_provisional
from version_tests as versions
inner join problems on level = 'problem' and subject_id = problems.problem_id
order by app_id, version_order, problems.problem_id
