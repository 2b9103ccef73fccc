-- k and n are the period's reports and readable reviews, and other_k and other_n the baseline's.
-- `gap` is k / n - other_k / other_n, with the confidence limits `low` and `high`.
select
    app_id,
    app_name,
    aspect_id,
    aspects.aspect_name,
    grain,
    period_start,
    n_reviews,
    n as n_read,
    k as n_complaints,
    share(k, n) as complaint_rate,
    share_low(k, n) as complaint_rate_low,
    share_high(k, n) as complaint_rate_high,
    other_n as usual_n_reviews,
    other_k as usual_n_complaints,
    share(other_k, other_n) as usual_complaint_rate,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    if(verdict = 'better', increases.rising_problems, null) as rising_problems,
    coverage,
    is_provisional,
    is_latest
from baseline_tests
inner join aspects on level = 'aspect' and subject_id = aspects.aspect_id
left join increasing_problems as increases using (app_id, aspect_id, grain, period_start)
where segment = 'all'
order by grain, app_id, aspect_id, period_start
