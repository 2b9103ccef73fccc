-- One row per app, for the last seven days. A list column is null where it would be empty.
-- The `verdict` of a problem is the result of a significance test of its rate against its baseline.
-- is_latest marks the period that holds the newest review of any app.
with weeks as (
    select * from app_ratings
    where grain = 'last_7_days'
),

top_problems as (
    select
        app_id,
        list(problem_counts order by n_reports desc, problem_id asc) as top_problems
    from problem_counts
    where grain = 'last_7_days' and is_latest and n_reports > 0
    group by app_id
),

changes as (
    select
        app_id,
        list(problem_changes order by rate_gap desc, problem_id asc) as changes
    from problem_changes
    where grain = 'last_7_days' and is_latest and verdict in ('worse', 'better')
    group by app_id
),

-- Include recently resolved alerts: an incident is closed only some days after its last report.
recent_incidents as (
    select
        app_id,
        list(incidents order by incidents.n_reports desc, incidents.incident_id asc) as incidents
    from incidents
    inner join weeks using (app_id)
    where
        incidents.is_ongoing
        or incidents.ended_on >= weeks.period_start
        or incidents.incident_id in (
            select alerts.incident_id from alerts
            where alerts.resolved_at::date >= weeks.period_start
        )
    group by app_id
),

-- The critical complaints first listed in the last seven days, one per review. Filter on
-- reviewed_at too, because an import lists years of old complaints at once.
recent_cases as (
    select
        app_id,
        cases.review_id,
        cases.reviewed_at,
        cases.aspect_name,
        coalesce(cases.evidence, cases.text) as evidence
    from critical_complaints as cases
    inner join weeks using (app_id)
    where
        cases.status in ('flagged', 'confirmed')
        and cases.first_listed_on > (
            select runs.as_of - 7 from runs
            where runs.is_current
        )
        and cases.reviewed_at >= weeks.period_start - 7
    qualify row_number() over (
        partition by cases.review_id order by cases.probability desc, cases.aspect_id asc
    ) = 1
),

new_critical as (
    select
        app_id,
        list(recent_cases order by reviewed_at desc, review_id asc) as critical
    from recent_cases
    group by app_id
)

select
    app_id,
    apps.app_name,
    apps.covered_until,
    weeks.period_start,
    weeks.n_days,
    weeks.n_days_covered,
    weeks.n_reviews,
    weeks.n_read,
    weeks.mean_stars,
    top_problems.top_problems,
    changes.changes,
    recent_incidents.incidents,
    new_critical.critical
from apps
left join weeks using (app_id)
left join top_problems using (app_id)
left join changes using (app_id)
left join recent_incidents using (app_id)
left join new_critical using (app_id)
order by weeks.n_reviews desc nulls last, apps.app_name asc, app_id asc
