-- One row per app, day, store, country and version. Every period's totals are sums of these rows.
-- missing_stars is the sum of 5 - stars, and missing_squares is the sum of its squares.
-- n_complaining counts the reviews with a complaint about any named aspect.
-- `reading` is a review's prediction status, and is null if there is no model.
select
    app_id,
    reviewed_at::date as day,
    is_surge_day,
    store,
    country,
    coalesce(app_version, 'unknown') as app_version,
    count(*) as n_reviews,
    sum(5 - stars) as missing_stars,
    sum((5 - stars) ** 2) as missing_squares,
    count(*) filter (where reading = 'opinion') as n_opinion,
    count(*) filter (where reading = 'no_opinion') as n_no_opinion,
    count(*) filter (where reading = 'unknown_language') as n_unknown_language,
    count(*) filter (where len(complaint_aspect_ids) > 0) as n_complaining
from reviews
group by all
