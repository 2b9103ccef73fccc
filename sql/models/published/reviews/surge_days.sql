select
    app_id,
    apps.app_name,
    surges.day,
    surges.n_reviews,
    surges.n_expected
from warehouse.staging.surge_days as surges
inner join apps using (app_id)
order by app_id, surges.day
