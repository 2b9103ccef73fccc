select
    scrapes.run_id,
    app_id,
    apps.app_name,
    scrapes.kind,
    scrapes.started_at,
    scrapes.finished_at,
    scrapes.is_complete,
    scrapes.n_fetched,
    scrapes.n_new,
    scrapes.n_updated,
    scrapes.n_quarantined
from warehouse.main.scrapes
left join apps using (app_id)
order by scrapes.started_at, app_id
