-- One row per app, app store and contiguous range of covered days, clipped to the as-of date.
select
    app_id,
    store,
    first_day,
    least(last_day, getvariable('as_of')) as last_day
from warehouse.main.covered_spans
where first_day <= getvariable('as_of')
