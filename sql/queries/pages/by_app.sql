-- One row per app. The counts are null for an app with no reviews and no coverage in the period.
-- Multiplying n_days_covered by 0 gives 0 for a covered app, and null for any other.
-- `daily` comes from daily_counts.sql. is_own marks the selected reviews, as opposed to the peer
-- apps', and n_counted is the denominator of the rate.
with counts as (
    select
        app_id,
        sum(n_reviews) as n_reviews,
        sum(n_counted) as n_counted,
        sum(n_matches) as n_matches,
        sum(stars) as stars
    from daily
    where is_own
    group by app_id
),

app_coverage as (
    select
        app_id,
        count(*) as n_days_covered
    from covered_days
    group by app_id
)

select
    app_id,
    apps.app_name,
    coalesce(app_coverage.n_days_covered, 0) as n_days_covered,
    coalesce(counts.n_reviews, app_coverage.n_days_covered * 0) as n_reviews,
    counts.stars / counts.n_reviews as mean_stars,
    coalesce(counts.n_matches, app_coverage.n_days_covered * 0) as n_matches,
    share(counts.n_matches, counts.n_counted) as rate,
    share_low(counts.n_matches, counts.n_counted) as rate_low,
    share_high(counts.n_matches, counts.n_counted) as rate_high
from apps
left join counts using (app_id)
left join app_coverage using (app_id)
order by n_matches desc nulls last, apps.app_name asc
