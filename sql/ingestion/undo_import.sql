-- Deletes the reviews that an import may have affected, and prepares the replay of other batches.
--
-- One row per version of an affected review: a review in the import or, transitively, one with the
-- same text, rating and day, which match_by_content.sql could have matched with it.
create or replace temp table affected_versions as
with recursive undone_batches as (
    select batch_id from batches
    where import_id = getvariable('import_id')
),

affected_reviews as (
    select review_id from review_versions
    where
        batch_id in (select undone_batches.batch_id from undone_batches)
        or version_id in (
            select sightings.version_id from sightings
            semi join undone_batches on sightings.batch_id = undone_batches.batch_id
        )
    union distinct
    select duplicates.review_id from review_versions as duplicates
    where (duplicates.text_key, duplicates.stars, duplicates.reviewed_at::date) in (
        select (existing.text_key, existing.stars, existing.reviewed_at::date)
        from review_versions as existing
        semi join affected_reviews on existing.review_id = affected_reviews.review_id
    )
)

select
    review_versions.review_id,
    review_versions.version_id,
    review_versions.text_key,
    review_versions.stars,
    review_versions.reviewed_at::date as day
from review_versions
semi join affected_reviews on review_versions.review_id = affected_reviews.review_id;

-- One row per observation of an affected version in any other batch, with its original values.
-- An observation is a row of `sightings`, or the version's own row if its batch has none there.
create or replace temp table replayed_rows as
with versions as (
    select review_versions.* from review_versions -- noqa: AM04
    semi join affected_versions on review_versions.review_id = affected_versions.review_id
),

observations as ( -- noqa: AM07
    select
        sightings.* exclude (text),
        versions.store,
        versions.stars,
        versions.text_key,
        versions.source,
        versions.first_seen_at,
        coalesce(sightings.text, versions.text) as text
    from sightings
    inner join versions on sightings.version_id = versions.version_id
    union all by name
    select versions.* from versions
    anti join sightings
        on versions.version_id = sightings.version_id and versions.batch_id = sightings.batch_id
)

select observations.* from observations -- noqa: AM04
where observations.batch_id not in (
    select batches.batch_id from batches
    where batches.import_id = getvariable('import_id')
);

delete from sightings
where version_id in (select affected_versions.version_id from affected_versions);

delete from review_versions
where review_id in (select affected_versions.review_id from affected_versions);

-- Rows from before batches were recorded (batch 0) are restored directly. The caller merges the
-- other batches again, one at a time, through the view `batch`.
insert into review_versions by name
select * from replayed_rows -- noqa: AM04
where batch_id = 0;

create or replace temp view batch as
select
    replayed_rows.* exclude (review_id), -- noqa: AM04
    replayed_rows.rowid as position,
    case when id_rank(replayed_rows.review_id) > 0 then replayed_rows.review_id end as review_id
from replayed_rows
where replayed_rows.batch_id = getvariable('batch_id');
