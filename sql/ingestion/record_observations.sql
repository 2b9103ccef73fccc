-- Updates `sightings`, which has one row per observation of a version in a batch.
-- match_by_id.sql creates `matches` and `incoming_rows`; insert_unmatched.sql creates `additions`.
--
-- A scrape supersedes the votes and replies in earlier scrapes of the same source. Of those, keep
-- the first observation, those that changed the app version or country, and those with votes that
-- this scrape lacks, so that repeated scrapes do not grow the table.
delete from sightings
where getvariable('is_scrape') and (version_id, batch_id) in (
    select (earlier.version_id, earlier.batch_id)
    from sightings as earlier
    inner join batches on earlier.batch_id = batches.batch_id
    inner join review_versions as existing on earlier.version_id = existing.version_id
    inner join ( -- noqa: ST05
        select
            matches.version_rowid,
            max(incoming_rows.thumbs_up) as thumbs_up
        from matches
        inner join incoming_rows on matches.position = incoming_rows.position
        group by matches.version_rowid
    ) as latest on existing.rowid = latest.version_rowid
    where batches.import_id is null and batches.source = getvariable('source')
    window by_version as (partition by earlier.version_id order by earlier.batch_id)
    qualify
        earlier.batch_id > first_value(earlier.batch_id) over by_version
        and earlier.app_version is not distinct from lag(earlier.app_version) over by_version
        and earlier.country is not distinct from lag(earlier.country) over by_version
        and (latest.thumbs_up is not null or earlier.thumbs_up is null)
);

-- Record the batch rows that review_versions does not hold unchanged: rows that matched a stored
-- version, and rows that were inserted under another id than the one they arrived with.
insert into sightings by name
with observed_rows as (
    select
        matches.position,
        existing.version_id,
        hash(existing.text) as text_hash,
        len(string_split(existing.text, '[name]')) as n_name_parts
    from matches
    inner join review_versions as existing on matches.version_rowid = existing.rowid
    union all
    select
        additions.position,
        getvariable('first_version_id') + additions.position as version_id,
        hash(batch.text) as text_hash,
        0 as n_name_parts
    from additions
    inner join batch on additions.position = batch.position
    where
        additions.review_id <> batch.review_id
        and exists (
            select 1 from review_versions
            where review_versions.former_id is not null
        )
)

select
    observed_rows.version_id,
    batch.review_id,
    batch.app_id,
    batch.reviewed_at,
    batch.country,
    batch.app_version,
    batch.thumbs_up,
    batch.replied_at,
    getvariable('batch_id') as batch_id,
    -- A text with fewer masked names than the version's still has its author's name.
    case
        when
            hash(batch.text) <> observed_rows.text_hash
            and len(string_split(batch.text, '[name]')) >= coalesce(observed_rows.n_name_parts, 0)
            then batch.text
    end as text
from batch
inner join observed_rows on batch.position = observed_rows.position;
