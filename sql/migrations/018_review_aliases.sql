-- The ids that `imports undo` took from reviews that remain stored, and the ids that replaced them.
create table undone_ids (
    undone_id varchar not null,
    replacement_id varchar not null
);

-- One row per id that a stored review no longer has. A decision may refer to the review by it.
create view review_aliases as
with observed_ids as (
    select
        former_id as alias_id,
        review_id
    from review_versions
    where former_id is not null
    union distinct
    select
        sightings.review_id as alias_id,
        review_versions.review_id
    from sightings
    inner join review_versions on sightings.version_id = review_versions.version_id
    where sightings.review_id <> review_versions.review_id
),

all_ids as (
    select * from observed_ids
    union all
    select
        undone_ids.undone_id as alias_id,
        coalesce(observed_ids.review_id, undone_ids.replacement_id) as review_id
    from undone_ids
    left join observed_ids on undone_ids.replacement_id = observed_ids.alias_id
)

select
    all_ids.alias_id,
    min(all_ids.review_id) as review_id
from all_ids
anti join review_versions on all_ids.alias_id = review_versions.review_id
group by all_ids.alias_id;
