-- k is the number of reports, and n_read the number of readable reviews.
select
    app_id,
    periods.app_name,
    problems.problem_id,
    problems.problem_name,
    problems.aspect_id,
    problems.aspect_name,
    problems.is_request,
    grain,
    period_start,
    periods.n_reviews,
    periods.n_read,
    counts.k as n_reports,
    share(counts.k, periods.n_read) as rate,
    share_low(counts.k, periods.n_read) as rate_low,
    share_high(counts.k, periods.n_read) as rate_high,
    is_enough(periods.n_read) as has_enough_reviews,
    periods.coverage,
    periods.is_provisional,
    periods.is_latest
from report_counts as counts
inner join published_periods as periods using (app_id, segment, grain, period_start)
inner join problems on counts.level = 'problem' and counts.subject_id = problems.problem_id
where segment = 'all'
order by grain, app_id, problems.problem_id, period_start
