with review_totals as (
    select
        app_id,
        count(*) as n_reviews,
        min(reviewed_at) as first_reviewed_at,
        max(reviewed_at) as last_reviewed_at
    from warehouse.staging.reviews
    group by app_id
),

-- Ordered by rowid, because an earlier scrape can have run with a clock that was ahead.
last_scrapes as (
    select
        app_id,
        last(finished_at order by rowid) filter (where is_complete) as last_scraped_at,
        last(is_complete order by rowid) as is_last_scrape_complete
    from warehouse.main.scrapes
    group by app_id
),

last_coverage as (
    select
        app_id,
        max(last_day) as covered_until
    from covered_ranges
    group by app_id
)

select
    app_id,
    apps.app_name,
    apps.category,
    apps.is_multi_country,
    coalesce(review_totals.n_reviews, if(last_coverage.covered_until is null, null, 0))
        as n_reviews,
    review_totals.first_reviewed_at,
    review_totals.last_reviewed_at,
    last_coverage.covered_until,
    last_scrapes.last_scraped_at,
    last_scrapes.is_last_scrape_complete
from warehouse.main.apps
left join review_totals using (app_id)
left join last_scrapes using (app_id)
left join last_coverage using (app_id)
order by app_id
