-- What has gone wrong in each app's whole history, and on which day did it begin?
select app_name, incident_name, started_on, ended_on, is_ongoing, n_reports, n_expected, app_version
from incidents
order by started_on desc, app_name asc, incident_name asc
