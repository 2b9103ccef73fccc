-- The app store, country and date precision of the latest version of each review, including ratings
-- without text (star-only). is_dated_by_day is true if the source gave no time of day.
select
    review_id,
    app_id,
    reviewed_at::date as day,
    store,
    country,
    precision_seconds = 86400 as is_dated_by_day,
    text is null as is_star_only
from warehouse.main.latest_versions(getvariable('as_of'))
anti join warehouse.main.deleted_reviews using (review_id)
