-- Matches the rows of the view `batch` to stored versions by review id. `position` is a row's index
-- in `batch`, and `text_key` a hash of the review's text without its title and whitespace.
--
-- One row per row of `batch`. If a stored review was renamed, as when its app store id replaced a
-- synthetic one, the row gets the current id. The text is omitted to keep the table narrow.
create or replace temp table incoming_rows as
with renamed_ids as (
    select
        former_id,
        min(review_id) as review_id
    from review_versions
    where former_id is not null
    group by former_id
)

select
    batch.position,
    batch.app_id,
    batch.store,
    batch.country,
    batch.reviewed_at,
    batch.stars,
    batch.text_key,
    batch.app_version,
    batch.thumbs_up,
    batch.replied_at,
    coalesce(renamed_ids.review_id, batch.review_id) as review_id
from batch
left join renamed_ids on batch.review_id = renamed_ids.former_id;

-- One row per stored version that shares a review id, or an app and a day, with a batch row.
-- `shared_precision` is the coarser of the version's and the batch's time precision, in seconds.
-- `may_have_other_id` is true if a row with the same content is this review whatever its id: the
-- text is distinctive or the time exact. Two scraped ids are always two reviews.
create or replace temp table stored_versions as
select
    rowid as version_rowid,
    review_id,
    app_id,
    store,
    reviewed_at,
    stars,
    text_key,
    greatest(precision_seconds, getvariable('precision_seconds')) as shared_precision,
    case
        when text is null or (getvariable('is_scrape') and last_scraped_at is not null) then false
        when shared_precision = 1 then true
        else is_distinctive_text(text)
    end as may_have_other_id
from review_versions
where
    review_id in (select incoming_rows.review_id from incoming_rows)
    or (app_id, reviewed_at::date) in (
        select (incoming_rows.app_id, incoming_rows.reviewed_at::date) from incoming_rows
    );

-- One row per batch row that equals a stored version in id, text, rating and time. Times are
-- compared at the coarser of the two precisions.
create or replace temp table matches as
select
    incoming_rows.position,
    arg_max(stored_versions.version_rowid, stored_versions.reviewed_at) as version_rowid
from incoming_rows
inner join stored_versions
    on
        incoming_rows.review_id = stored_versions.review_id
        and incoming_rows.text_key = stored_versions.text_key
        and incoming_rows.stars = stored_versions.stars
where
    epoch(incoming_rows.reviewed_at)::bigint // stored_versions.shared_precision
    = epoch(stored_versions.reviewed_at)::bigint // stored_versions.shared_precision
group by incoming_rows.position;

create or replace temp view unmatched_rows as
select incoming_rows.* from incoming_rows -- noqa: AM04
anti join matches on incoming_rows.position = matches.position;

-- Deduplicate the unmatched rows that have the same id and content.
delete from incoming_rows
where position in (
    select unmatched_rows.position from unmatched_rows
    where unmatched_rows.review_id is not null
    qualify row_number() over (
        partition by
            unmatched_rows.review_id, unmatched_rows.app_id, unmatched_rows.reviewed_at,
            unmatched_rows.stars, unmatched_rows.text_key
        order by
            unmatched_rows.replied_at desc, unmatched_rows.thumbs_up desc,
            unmatched_rows.app_version desc
    ) > 1
);
