-- The selected app's versions that were released in the period. A version's first review
-- approximates its release date. A version is omitted if a higher one was seen before it.
-- version_order ranks an app's versions numerically, and is null for the version 'unknown'.
with released_versions as (
    select * from app_versions
    where app_id = getvariable('app') and version_order is not null and n_reviews >= 5
    qualify version_order = max(version_order) over (order by first_seen_on)
)

select
    app_version,
    first_seen_on
from released_versions
where first_seen_on > getvariable('first_day') and first_seen_on <= getvariable('last_day')
order by n_reviews desc, version_order asc
