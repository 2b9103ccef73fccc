-- Which problems and feature requests are new or increasing, in the last 7 or 90 days?
select
    app_name, problem_name, if(usual_n_reports = 0, 'new', 'growing') as trend, grain,
    period_start, n_reports, usual_rate * n_read as n_expected,
    (
        select max(incidents.started_on) from incidents
        where
            incidents.app_id = changes.app_id and incidents.problem_id = changes.problem_id
            and incidents.ended_on >= changes.period_start
    ) as incident_started_on,
    (
        select list(reports.evidence order by reports.membership desc, reports.evidence asc)[1:3]
        from review_problems as reports
        where
            reports.app_id = changes.app_id and reports.problem_id = changes.problem_id
            and reports.reviewed_at >= changes.period_start
    ) as examples,
    app_id, problem_id
from problem_changes as changes
where grain in ('last_7_days', 'last_90_days') and verdict = 'worse'
qualify row_number() over (partition by app_id, problem_id order by period_start desc) = 1
order by n_reports desc, app_id asc, problem_id asc
