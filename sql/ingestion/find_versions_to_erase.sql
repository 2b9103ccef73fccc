-- Creates `erased_versions`, the rows to erase for the ids in the variable `review_ids`.
--
-- One row per requested id, and per current or former id of a review that has a requested id.
-- `current_id` is the id under which the review is stored.
create or replace temp table ids_to_erase as
with current_ids as (
    select distinct coalesce(review_aliases.review_id, requested.review_id) as review_id
    from unnest(getvariable('review_ids')::varchar[]) as requested (review_id)
    left join review_aliases on requested.review_id = review_aliases.alias_id
)

select
    review_id,
    review_id as current_id
from current_ids
union all
select
    review_aliases.alias_id as review_id,
    review_aliases.review_id as current_id
from review_aliases
semi join current_ids on review_aliases.review_id = current_ids.review_id;

-- One row per id, version and text of the reviews to erase, plus one per label of those reviews.
create or replace temp table erased_versions as
select distinct -- noqa: AM07
    ids_to_erase.review_id,
    review_versions.app_id,
    review_versions.reviewed_at,
    review_versions.precision_seconds,
    review_versions.stars,
    review_versions.text_key,
    unnest([review_versions.text, coalesce(sightings.text, review_versions.text)]) as text
from review_versions
inner join ids_to_erase on review_versions.review_id = ids_to_erase.current_id
left join sightings on review_versions.version_id = sightings.version_id
union all by name
select
    labels.review_id,
    labels.text
from labels
semi join ids_to_erase on labels.review_id = ids_to_erase.review_id;

-- One row per label that has an erased, distinctive text under an id that no stored review has.
create or replace temp table copied_labels as
with erased_keys as (
    select unnest([text_key, text_key_of(text)]) as text_key from erased_versions
    union
    select text_key from erasure_log
)

select distinct
    labels.review_id,
    labels.text
from labels
anti join review_versions on labels.review_id = review_versions.review_id
anti join review_aliases on labels.review_id = review_aliases.alias_id
anti join ids_to_erase on labels.review_id = ids_to_erase.review_id
semi join erased_keys on text_key_of(labels.text) = erased_keys.text_key
where is_distinctive_text(labels.text);

insert into ids_to_erase
select distinct
    review_id,
    review_id as current_id
from copied_labels;

insert into erased_versions (review_id, text)
select
    review_id,
    text
from copied_labels;

-- The rows of forgotten_versions by which ingestion recognises those reviews.
-- A text may arrive again with or without its title, so both hashes are stored. They are stored
-- only under the review's `current_id`: under a former id, which has a lower `id_rank`, they would
-- also exclude other people's reviews with the same text.
create or replace temp view erasure_records as
select distinct
    erased_versions.review_id,
    erased_versions.app_id,
    erased_versions.reviewed_at,
    erased_versions.stars,
    coalesce(erased_versions.precision_seconds, 1) as precision_seconds,
    is_distinctive_text(erased_versions.text) as is_text_distinctive,
    unnest(
        if(
            ids_to_erase.review_id = ids_to_erase.current_id,
            [erased_versions.text_key, text_key_of(erased_versions.text)],
            [null]
        )
    ) as text_key
from erased_versions
inner join ids_to_erase on erased_versions.review_id = ids_to_erase.review_id;
