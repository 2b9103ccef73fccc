-- One row per day and grain (period length), with the period that contains the day.
with bounds as (
    select
        min(first_day) as first_day,
        max(last_day) as last_day,
        getvariable('latest_review_date') as latest_review_date
    from app_date_ranges
),

-- Start a quarter (92 days) before the first review, so that the first periods are complete.
days as (
    select unnest(generate_series(first_day - 92, last_day, interval 1 day))::date as day
    from bounds
),

units (grain, length) as (
    values
        ('day', interval 1 day),
        ('week', interval 7 day),
        ('month', interval 1 month),
        ('quarter', interval 3 month)
),

-- Rolling windows. The latest is published, and the earlier ones are its baseline.
windows (grain, n_days, n_windows) as (
    values
        ('last_7_days', 7, 13),
        ('last_90_days', 90, 2)
)

select
    days.day,
    units.grain,
    date_trunc(units.grain, days.day)::date as period_start,
    (period_start + units.length)::date - 1 as period_end
from days cross join units
union all
select
    days.day,
    'all',
    bounds.first_day,
    bounds.last_day
from days cross join bounds
union all
select
    days.day,
    windows.grain,
    bounds.latest_review_date + 1
    - ((bounds.latest_review_date - days.day) // n_days + 1)::integer * n_days as period_start,
    period_start + n_days - 1
from days cross join bounds cross join windows
where bounds.latest_review_date - days.day between 0 and n_days * n_windows - 1
