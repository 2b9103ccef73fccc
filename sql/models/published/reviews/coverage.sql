select
    app_id,
    apps.app_name,
    spans.store,
    spans.first_day,
    spans.last_day
from covered_ranges as spans
inner join apps using (app_id)
order by app_id, spans.store, spans.first_day
