-- k and n are the reports and readable reviews of the version's first 14 days, and other_k and
-- other_n are those of the previous version.
-- `gap` is k / n - other_k / other_n, with the confidence limits `low` and `high`.
with increases as (
    select
        changes.app_id,
        changes.app_version,
        problems.aspect_id,
        string_agg(problems.problem_name, '; ' order by changes.gap desc, problems.problem_id asc)
            as rising_problems
    from version_tests as changes
    inner join problems on changes.subject_id = problems.problem_id
    where
        changes.level = 'problem' and not problems.is_request
        and is_increasing(changes.verdict, changes.k, changes.n, changes.other_k, changes.other_n)
    group by all
)

select
    app_id,
    app_name,
    app_version,
    version_order,
    first_seen_on,
    aspect_id,
    aspects.aspect_name,
    n_reviews,
    n_read,
    n_reports as n_complaints,
    share(n_reports, n_read) as complaint_rate,
    share_low(n_reports, n_read) as complaint_rate_low,
    share_high(n_reports, n_read) as complaint_rate_high,
    n as early_n_reviews,
    k as early_n_complaints,
    share(k, n) as early_rate,
    share_low(k, n) as early_rate_low,
    share_high(k, n) as early_rate_high,
    previous_version,
    other_n as previous_n_reviews,
    other_k as previous_n_complaints,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    if(verdict = 'better', increases.rising_problems, null) as rising_problems,
    is_provisional
from version_tests
inner join aspects on level = 'aspect' and subject_id = aspects.aspect_id
left join increases using (app_id, app_version, aspect_id)
order by app_id, aspect_id, version_order
