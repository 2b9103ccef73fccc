-- One row per period from first_day to last_day, covered or not, with the selection's rate and the
-- mean rate of the peer apps. first_day, last_day and grain are session variables.
-- `daily` comes from daily_counts.sql. is_own marks the selected reviews, as opposed to the peer
-- apps', and n_counted is the denominator of the rate.
with days as (
    select unnest(generate_series(
        getvariable('first_day'), getvariable('last_day'), interval 1 day
    ))::date as day
),

selected_coverage as (
    select distinct day from covered_days
    where coalesce(app_id = getvariable('app'), true)
),

periods as (
    select
        date_trunc(getvariable('grain'), day)::date as period_start,
        min(day) as first_day,
        max(day) as last_day,
        count(selected_coverage.day) as n_days_covered
    from days
    left join selected_coverage using (day)
    group by all
),

counts as (
    select
        is_own,
        if(is_own, null, app_id) as peer_id,
        date_trunc(getvariable('grain'), day)::date as period_start,
        sum(n_counted) as n_reviews,
        sum(n_matches) as n_matches
    from daily
    group by all
),

-- Peers have equal weight. Each needs 10 reviews in the period, as does a plotted point of the app.
peer_rates as (
    select
        counts.period_start,
        avg(counts.n_matches / counts.n_reviews) as peer_rate,
        list(peers.app_name) as peer_names
    from counts
    inner join peers on counts.peer_id = peers.app_id
    where counts.n_reviews >= 10
    group by counts.period_start
),

-- A period is provisional if more of its reviews may still arrive. With no app selected, only the
-- period of the newest review (is_latest) can be.
provisional_periods as (
    select distinct period_start from app_ratings
    where
        grain = getvariable('grain')
        and is_provisional
        and coalesce(app_id = getvariable('app'), is_latest)
),

selected_counts as (
    select
        periods.*,
        coalesce(counts.n_reviews, if(periods.n_days_covered > 0, 0, null)) as n_reviews,
        coalesce(counts.n_matches, if(periods.n_days_covered > 0, 0, null)) as n_matches
    from periods
    left join counts on periods.period_start = counts.period_start and counts.is_own
)

select
    selected_counts.*,
    share(selected_counts.n_matches, selected_counts.n_reviews) as rate,
    share_low(selected_counts.n_matches, selected_counts.n_reviews) as rate_low,
    share_high(selected_counts.n_matches, selected_counts.n_reviews) as rate_high,
    peer_rates.peer_rate,
    coalesce(list_sort(peer_rates.peer_names), []) as peer_names,
    provisional_periods.period_start is not null as is_provisional
from selected_counts
left join peer_rates using (period_start)
left join provisional_periods using (period_start)
order by period_start
