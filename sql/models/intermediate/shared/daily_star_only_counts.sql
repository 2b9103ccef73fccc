-- One row per app and day, with its number of ratings without text.
select
    app_id,
    day,
    count(*) as n_star_only
from review_sources
where is_star_only
group by all
