-- One row per app, named aspect, grain and period, plus one with a null aspect for reviews without
-- a complaint. `lost` is the mean number of stars lost per review, with its confidence limits.
-- A review loses 5 - stars, so the largest value, passed to mean_low and mean_high, is 4.
-- `total` and `squares` are the sum and the sum of squares of the stars lost.
with totals as (
    select
        days.app_id,
        days.aspect_id,
        calendar.grain,
        calendar.period_start,
        sum(days.n_complaints) as n_complaints,
        sum(days.total) as total,
        sum(days.squares) as squares
    from daily_stars_lost as days
    inner join calendar using (day)
    where calendar.grain in ('month', 'quarter', 'all', 'last_90_days')
    group by all
),

subjects as (
    select
        aspect_id,
        aspect_name
    from aspects
    where kind = 'named'
    union all
    select
        null,
        '(no complaint)'
)

select
    periods.*,
    subjects.*,
    zero_if_covered(totals.n_complaints, periods.coverage) as n_complaints,
    coalesce(totals.total, 0) as lost_total,
    coalesce(totals.squares, 0) as lost_squares,
    share(lost_total, periods.n_reviews) as lost,
    mean_low(lost_total, lost_squares, periods.n_reviews, 4) as lost_low,
    mean_high(lost_total, lost_squares, periods.n_reviews, 4) as lost_high
from published_periods as periods
cross join subjects
left join totals
    on
        periods.app_id = totals.app_id
        and periods.grain = totals.grain
        and periods.period_start = totals.period_start
        and subjects.aspect_id is not distinct from totals.aspect_id
where periods.segment = 'all' and periods.grain in ('month', 'quarter', 'all', 'last_90_days')
