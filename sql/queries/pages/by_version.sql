-- One row per version of the selected app, with the rate of reviews that match the selection.
-- `daily` comes from daily_counts.sql. is_own marks the selected reviews, as opposed to the peer
-- apps', and n_counted is the denominator of the rate.
with counts as (
    select
        app_id,
        app_version,
        sum(n_reviews) as n_reviews,
        sum(n_counted) as n_counted,
        sum(n_matches) as n_matches
    from daily
    where is_own
    group by all
)

select
    app_version,
    counts.n_reviews,
    counts.n_matches,
    share(counts.n_matches, counts.n_counted) as rate,
    share_low(counts.n_matches, counts.n_counted) as rate_low,
    share_high(counts.n_matches, counts.n_counted) as rate_high
from counts
inner join app_versions using (app_id, app_version)
order by app_versions.version_order desc nulls last
