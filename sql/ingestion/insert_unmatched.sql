-- Inserts the batch rows that match no stored version, and returns (n_new, n_updated).
-- `unmatched_rows` comes from match_by_id.sql, and `position` is a row's index in the view `batch`.
--
-- One row per unmatched row. A row without an id gets a synthetic one: a hash of its content,
-- followed by a sequence number among the reviews with the same hash.
create or replace temp table additions as
with id_prefixes as (
    select
        *,
        'noid-' || left(
            md5(concat_ws('|', app_id, reviewed_at, stars, text_key, nullif(store, 'play'))), 20
        ) as id_prefix
    from unmatched_rows
    where review_id is null
),

-- An erased review's id is never reused.
used_ids as (
    select coalesce(former_id, review_id) as review_id from review_versions
    union all
    select review_id from forgotten_versions
),

-- A synthetic id is a 25-character prefix, a hyphen and the sequence number.
used_prefixes as (
    select
        left(review_id, 25) as id_prefix,
        max(try_cast(substr(review_id, 27) as integer)) as max_suffix
    from used_ids
    where starts_with(review_id, 'noid-')
    group by all
)

select
    position,
    review_id,
    reviewed_at,
    text_key
from unmatched_rows
where review_id is not null
union all
select
    id_prefixes.position,
    id_prefixes.id_prefix || '-' || (coalesce(used_prefixes.max_suffix, 0) + row_number() over (
        partition by id_prefixes.id_prefix
        order by id_prefixes.app_version, id_prefixes.replied_at, id_prefixes.thumbs_up
    )) as review_id,
    id_prefixes.reviewed_at,
    id_prefixes.text_key
from id_prefixes
left join used_prefixes on id_prefixes.id_prefix = used_prefixes.id_prefix;

-- A version older than the newest stored one is inserted, but counts as neither new nor updated.
create or replace temp table batch_counts as
with newest_versions as (
    select
        review_id,
        max(reviewed_at) as reviewed_at
    from review_versions
    where review_id in (select additions.review_id from additions)
    group by review_id
)

select
    count(distinct additions.review_id) filter (where newest_versions.review_id is null) as n_new,
    count(*) filter (
        where
        newest_versions.review_id is null
        or additions.reviewed_at >= newest_versions.reviewed_at
    ) - n_new as n_updated
from additions
left join newest_versions on additions.review_id = newest_versions.review_id;

insert into review_versions by name
select
    additions.review_id,
    batch.app_id,
    batch.store,
    batch.country,
    batch.reviewed_at,
    batch.stars,
    batch.text,
    additions.text_key,
    batch.app_version,
    batch.thumbs_up,
    batch.replied_at,
    getvariable('first_version_id') + batch.position as version_id,
    getvariable('batch_id') as batch_id,
    getvariable('source') as source,
    getvariable('precision_seconds') as precision_seconds,
    getvariable('arrived_at') as first_seen_at,
    case when getvariable('is_scrape') then getvariable('arrived_at') end as last_scraped_at
from batch
inner join additions on batch.position = additions.position;

select
    n_new,
    n_updated
from batch_counts;
