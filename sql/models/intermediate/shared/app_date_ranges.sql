-- One row per app: the dates of its first and last review, and of its last complete scrape.
with days as (
    select
        app_id,
        day
    from daily_star_only_counts
    union all
    select
        app_id,
        first_reviewed_at::date
    from apps
    union all
    select
        app_id,
        last_reviewed_at::date
    from apps
),

-- scraped_on is null for an app that is only imported. Until the first scrape completes, it is
-- 1970-01-01, which makes every period provisional.
last_scrapes as (
    select
        app_id,
        coalesce(
            last(finished_at::date order by rowid) filter (where is_complete),
            if(sum(n_fetched) > 0, date '1970-01-01', null)
        ) as scraped_on
    from warehouse.main.scrapes
    group by app_id
)

select
    app_id,
    min(days.day) as first_day,
    max(days.day) as last_day,
    max(last_scrapes.scraped_on) as scraped_on
from days
left join last_scrapes using (app_id)
group by app_id
