with report_totals as (
    select
        problem_id,
        min(reviewed_at)::date as first_seen_on,
        count(*) as n_reports
    from review_problems
    group by problem_id
)

select
    problem_id,
    problems.problem_name,
    aspect_id,
    aspects.aspect_name,
    problems.origin,
    problems.is_request,
    problems.stability,
    report_totals.first_seen_on,
    coalesce(report_totals.n_reports, 0) as n_reports,
    problems.examples,
    problems.definition
from warehouse.staging.problems
left join aspects using (aspect_id)
left join report_totals using (problem_id)
order by n_reports desc, problem_id asc
