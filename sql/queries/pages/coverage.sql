-- One row per selected app, with the number of days in the period that a source covered.
select
    app_id,
    apps.app_name,
    apps.covered_until,
    count(covered_days.day) filter (
        where covered_days.day between getvariable('first_day') and getvariable('last_day')
    ) as n_days_covered
from apps
left join covered_days using (app_id)
where coalesce(app_id = getvariable('app'), true)
group by all
order by apps.app_name
