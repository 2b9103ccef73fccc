-- A market is one category of apps, or '(all)'. is_local selects each app's local reviews, or all
-- of them for a single-country app. is_counted marks the apps with enough reviews for the mean.
with worse_periods as (
    select
        app_id,
        segment,
        subject_id as aspect_id,
        grain,
        period_start,
        true as is_worse
    from baseline_tests
    where level = 'aspect' and verdict = 'worse'
),

app_rates as (
    select
        aspect_counts.*,
        unnest(list_distinct(['(all)', aspect_counts.category])) as market,
        is_comparable(aspect_counts.n_read) as is_counted,
        share(aspect_counts.n_complaints, aspect_counts.n_read) as rate,
        rate - share_low(aspect_counts.n_complaints, aspect_counts.n_read) as lower_margin,
        share_high(aspect_counts.n_complaints, aspect_counts.n_read) - rate as upper_margin,
        worse_periods.is_worse
    from aspect_counts
    left join worse_periods using (app_id, segment, aspect_id, grain, period_start)
    where
        aspect_counts.kind = 'named'
        and aspect_counts.grain in ('week', 'month', 'quarter')
        and aspect_counts.is_local
)

select
    market,
    aspect_id,
    aspect_name,
    grain,
    period_start,
    sum(n_reviews)::integer as n_reviews,
    sum(n_complaints)::integer as n_complaints,
    count(*) filter (where coverage != 'none') as n_apps_covered,
    sum((app_rates.n_complaints > 0)::integer)::integer as n_apps_with_complaints,
    count(*) filter (where is_counted) as n_apps,
    avg(rate) filter (where is_counted) as market_rate,
    market_rate - sqrt(sum(lower_margin ** 2) filter (where is_counted)) / n_apps
        as market_rate_low,
    market_rate + sqrt(sum(upper_margin ** 2) filter (where is_counted)) / n_apps
        as market_rate_high,
    case
        when grain = 'week' and n_apps_covered > 0
            then coalesce(list_sort(list(app_name) filter (where is_worse)), [])
    end as worse_app_names,
    bool_or(is_provisional) as is_provisional,
    is_latest
from app_rates
group by market, aspect_id, aspect_name, grain, period_start, is_latest
order by grain, market, aspect_id, period_start
