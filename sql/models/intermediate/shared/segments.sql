-- One row per app, segment and store in that segment. A segment is a subset of an app's reviews
-- for which metrics are computed: 'all', one app store, or 'local' (the reviews of a multi-country
-- app that come from home_country, which is the setting apple.country).
with app_stores as (
    select
        app_id,
        store
    from daily_review_counts
    union
    select
        app_id,
        store
    from coverage
)

select
    app_id,
    unnest(list_distinct(['all', app_stores.store])) as segment,
    app_stores.store
from apps
left join app_stores using (app_id)
union
select
    app_id,
    'local',
    days.store
from daily_review_counts as days
inner join apps using (app_id)
where apps.is_multi_country and days.country = getvariable('home_country')
