-- The variable is_released is false in an as-of run, which omits alerts of runs after as_of.
-- `edits` has the time at which the latest version of each edited example review was first stored.
with edits as (
    select
        review_id,
        max(first_seen_at) as seen_at
    from warehouse.main.review_versions
    where review_id in (select unnest(alerts.example_review_ids) from warehouse.main.alerts)
    group by review_id
    having count(distinct text) > 1
),

-- Exclude the examples whose review was deleted or edited after the alert included its text.
examples as (
    select
        alerts.alert_id,
        list(example.review_id order by example.ordinal) as example_review_ids,
        list(alerts.examples[example.ordinal] order by example.ordinal) as examples
    from warehouse.main.alerts
    cross join unnest(alerts.example_review_ids) with ordinality as example (review_id, ordinal)
    semi join reviews using (review_id)
    left join edits using (review_id)
    left join runs using (run_id)
    where edits.seen_at is null or edits.seen_at <= coalesce(runs.finished_at, alerts.raised_at)
    group by alerts.alert_id
)

select
    alert_id,
    run_id,
    alerts.kind,
    alerts.app_id,
    apps.app_name,
    alerts.aspect_id,
    aspects.aspect_name,
    alerts.problem_id,
    problems.problem_name,
    incidents.incident_id,
    alerts.message,
    alerts.observed,
    alerts.expected,
    alerts.p_value,
    alerts.started_on,
    alerts.period_start,
    alerts.period_end,
    alerts.app_version,
    coalesce(examples.example_review_ids, []) as example_review_ids,
    coalesce(examples.examples, []) as examples,
    alerts.raised_at,
    case
        -- Publishing this release resolves the alert "Nothing has been published", which is the
        -- only freshness alert with neither a detector nor an app.
        when
            alerts.kind = 'freshness' and coalesce(alerts.detector, alerts.app_id) is null
            and getvariable('is_released')
            then coalesce(alerts.resolved_at, getvariable('finished_at'))
        else alerts.resolved_at
    end as resolved_at,
    alerts.delivered_at
from warehouse.main.alerts
left join runs using (run_id)
left join apps using (app_id)
left join aspects using (aspect_id)
left join examples using (alert_id)
left join problems on alerts.problem_id = problems.problem_id
left join incidents
    on
        (alerts.app_id, alerts.kind, alerts.started_on, alerts.aspect_id, alerts.problem_id)
        is not distinct from
        (
            incidents.app_id, incidents.kind, incidents.started_on, incidents.aspect_id,
            incidents.problem_id
        )
where getvariable('is_released') or runs.as_of <= getvariable('as_of')
order by alerts.raised_at, alert_id
