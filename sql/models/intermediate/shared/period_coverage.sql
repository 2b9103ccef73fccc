-- One row per app, segment, grain and period since the app's first review, with the number of days
-- that a source covered. is_whole is true if every store of the segment is covered on every day.
-- A segment is a subset of an app's reviews (see segments.sql), and a grain is a period length.
with store_counts as (
    select
        app_id,
        segment,
        count(store) as n_stores
    from segments
    group by all
),

days as (
    select
        app_id,
        segments.segment,
        days.day::date as day,
        count(*) = any_value(store_counts.n_stores) as is_whole
    from coverage
    inner join segments using (app_id, store)
    inner join store_counts using (app_id, segment)
    cross join unnest(generate_series(first_day, last_day, interval 1 day)) as days (day)
    group by all
),

-- Contiguous ranges of days with equal is_whole. There are few, so intersecting them with the
-- periods is cheaper than joining on days. span_key is constant over consecutive days.
spans as (
    select
        app_id,
        segment,
        is_whole,
        min(day) as first_day,
        max(day) as last_day
    from (
        select
            *,
            day - row_number() over (partition by app_id, segment, is_whole order by day)::integer
                as span_key
        from days
    ) as keyed_days
    group by app_id, segment, is_whole, span_key
),

period_bounds as (
    select
        grain,
        period_start,
        period_end,
        min(day) as first_day,
        max(day) as last_day
    from calendar
    group by all
),

intersections as (
    select
        store_counts.app_id,
        store_counts.segment,
        period_bounds.*,
        spans.is_whole,
        greatest(spans.first_day, period_bounds.first_day) as covered_from,
        least(spans.last_day, period_bounds.last_day) as covered_until,
        if(spans.is_whole is null, 0, covered_until - covered_from + 1) as n_covered
    from store_counts
    inner join app_date_ranges as ranges on store_counts.app_id = ranges.app_id
    inner join period_bounds
        on period_bounds.period_end >= coalesce(ranges.first_day, getvariable('latest_review_date'))
    left join spans
        on
            store_counts.app_id = spans.app_id and store_counts.segment = spans.segment
            and period_bounds.first_day <= spans.last_day
            and period_bounds.last_day >= spans.first_day
    where has_grain(store_counts.segment, period_bounds.grain)
)

select
    app_id,
    segment,
    grain,
    period_start,
    period_end,
    sum(n_covered)::integer as n_days_covered,
    case
        when grain != 'all' then last_day - period_start + 1
        when n_days_covered > 0 then max(covered_until) - min(covered_from) + 1
    end::integer as n_days,
    sum(n_covered) filter (where intersections.is_whole) = n_days as is_whole
from intersections
group by app_id, segment, grain, period_start, period_end, last_day
