-- Updates the stored versions that batch rows matched.
-- `matches`, `incoming_rows` (the batch rows) and `stored_versions` come from match_by_id.sql.
--
-- One row per matched version to update. A scrape is authoritative for votes and replies. An
-- imported file may be stale, so it can only fill in or increase them.
create or replace temp table refreshed_versions as
with observed_rows as (
    select
        matches.version_rowid,
        max(incoming_rows.reviewed_at) as reviewed_at,
        max(incoming_rows.country) as country,
        max(incoming_rows.app_version) as app_version,
        max(incoming_rows.thumbs_up) as thumbs_up,
        max(incoming_rows.replied_at) as replied_at
    from matches
    inner join incoming_rows on matches.position = incoming_rows.position
    group by matches.version_rowid
)

select
    observed_rows.version_rowid,
    if(
        existing.precision_seconds > getvariable('precision_seconds'),
        observed_rows.reviewed_at,
        existing.reviewed_at
    ) as new_reviewed_at,
    least(existing.precision_seconds, getvariable('precision_seconds')) as new_precision_seconds,
    coalesce(existing.country, observed_rows.country) as new_country,
    coalesce(existing.app_version, observed_rows.app_version) as new_app_version,
    case
        when getvariable('is_scrape') then coalesce(observed_rows.thumbs_up, existing.thumbs_up)
        when existing.last_scraped_at is null
            then greatest(existing.thumbs_up, observed_rows.thumbs_up)
        else existing.thumbs_up
    end as new_thumbs_up,
    case
        when getvariable('is_scrape') and getvariable('has_replies') then observed_rows.replied_at
        else greatest(existing.replied_at, observed_rows.replied_at)
    end as new_replied_at,
    if(getvariable('is_scrape'), getvariable('arrived_at'), existing.last_scraped_at)
        as new_last_scraped_at
from observed_rows
inner join review_versions as existing on observed_rows.version_rowid = existing.rowid
where
    getvariable('is_scrape')
    or new_precision_seconds <> existing.precision_seconds
    or new_country is distinct from existing.country
    or new_app_version is distinct from existing.app_version
    or new_thumbs_up is distinct from existing.thumbs_up
    or new_replied_at is distinct from existing.replied_at;

-- One row per id to replace. If a review arrived under two ids, all its versions take the id with
-- the higher id_rank, which is highest for a store's public id and 0 for a synthetic one.
-- At equal ranks, a scraped id is preferred, and otherwise the stored one.
create or replace temp table renamings as
with pairs as (
    select
        incoming_rows.review_id as incoming_id,
        stored_versions.review_id as stored_id,
        id_rank(incoming_rows.review_id) + getvariable('is_scrape')::integer
        > id_rank(stored_versions.review_id) as is_incoming_preferred
    from matches
    inner join incoming_rows on matches.position = incoming_rows.position
    inner join stored_versions on matches.version_rowid = stored_versions.version_rowid
    where incoming_rows.review_id <> stored_versions.review_id
)

select
    if(is_incoming_preferred, stored_id, incoming_id) as former_id,
    min(if(is_incoming_preferred, incoming_id, stored_id)) as review_id
from pairs
group by all;

-- Before a version is first modified, save its original values, so that an undo can restore them.
insert into sightings by name
select
    existing.version_id,
    existing.batch_id,
    existing.review_id,
    existing.app_id,
    existing.reviewed_at,
    existing.country,
    existing.app_version,
    existing.thumbs_up,
    existing.replied_at,
    existing.precision_seconds,
    existing.last_scraped_at,
    existing.former_id
from review_versions as existing
anti join sightings
    on existing.version_id = sightings.version_id and existing.batch_id = sightings.batch_id
where
    existing.rowid in (select refreshed_versions.version_rowid from refreshed_versions)
    or existing.review_id in (
        select renamings.former_id from renamings
        union all
        select incoming_rows.review_id from incoming_rows
        where getvariable('is_scrape')
    );

update review_versions set
    reviewed_at = refreshed_versions.new_reviewed_at,
    precision_seconds = refreshed_versions.new_precision_seconds,
    country = refreshed_versions.new_country,
    app_version = refreshed_versions.new_app_version,
    thumbs_up = refreshed_versions.new_thumbs_up,
    replied_at = refreshed_versions.new_replied_at,
    last_scraped_at = refreshed_versions.new_last_scraped_at
from refreshed_versions
where review_versions.rowid = refreshed_versions.version_rowid;

update review_versions set review_id = renamings.review_id, former_id = renamings.former_id
from renamings
where review_versions.review_id = renamings.former_id;

update incoming_rows set review_id = renamings.review_id
from renamings
where incoming_rows.review_id = renamings.former_id;

-- An import may have assigned a review to the wrong app. A scrape's app id is authoritative.
update review_versions set app_id = incoming_rows.app_id
from incoming_rows
where
    getvariable('is_scrape')
    and review_versions.review_id = incoming_rows.review_id
    and review_versions.app_id <> incoming_rows.app_id;
