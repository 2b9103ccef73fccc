-- One row per open alert, with its incident if it has one.
select
    alerts.kind,
    alerts.app_name,
    alerts.message,
    alerts.raised_at,
    coalesce(incidents.incident_name, alerts.problem_name, alerts.aspect_name) as subject_name,
    if(incidents.incident_id is null, null, incidents) as incident,
    alerts.examples
from alerts
left join incidents using (incident_id)
where alerts.resolved_at is null
order by alerts.kind != 'complaint_spike', alerts.raised_at desc, alerts.alert_id asc
