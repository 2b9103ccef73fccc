-- One row per app, version and day, computed once for totals, trend, by_app and by_version.
-- is_own is true for the selected reviews and false for those of peer apps. is_match is true for
-- a review that matches the selection's subject, such as an aspect or a search query.
-- n_low counts the reviews with 1 or 2 stars.
-- Selection.create_views defines compared_reviews and the variable needs_model.
create temp table if not exists daily as
select
    is_own,
    app_id,
    if(is_own, coalesce(app_version, 'unknown'), null) as app_version,
    reviewed_at::date as day,
    count(*) as n_reviews,
    -- The denominator of rates. Exclude unread reviews if matching depends on predictions.
    count(*) filter (
        where is_match or not getvariable('needs_model') or reading != 'unknown_language'
    ) as n_counted,
    count(*) filter (where is_match) as n_matches,
    count(*) filter (where reading = 'unknown_language') as n_unread,
    count(*) filter (where stars <= 2) as n_low,
    sum(stars) as stars,
    sum(stars) filter (where is_match) as match_stars
from compared_reviews
group by all
