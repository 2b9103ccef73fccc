select
    incidents.incident_id,
    app_id,
    apps.app_name,
    incidents.kind,
    incidents.incident_name,
    incidents.aspect_id,
    incidents.problem_id,
    incidents.started_on,
    incidents.ended_on,
    incidents.is_ongoing,
    incidents.n_reports,
    incidents.n_expected,
    incidents.n_reviews,
    incidents.app_version,
    incidents.other_problem_ids,
    incidents.description
from warehouse.staging.incidents
inner join apps using (app_id)
order by incidents.started_on desc, app_id asc, incidents.incident_id asc
