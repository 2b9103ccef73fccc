-- Imports from before batches were recorded (batch 0) could store the reviewer's name as the first
-- line, mask an @-mention as an e-mail address, or store an Apple review as a Play review.
-- Importing the same reviews again corrects this. An undo does not revert the correction.
--
-- One row per version from such an import.
create or replace temp table old_versions as
select
    rowid as version_rowid,
    review_id,
    app_id,
    reviewed_at,
    stars,
    text,
    text_key,
    last_scraped_at is null and precision_seconds < 86400 as may_be_from_apple
from review_versions
where batch_id = 0 and source <> 'play' and store = 'play';

-- Reassign to Apple the versions that the view `batch` (the rows being imported) has as Apple's.
update review_versions set
    store = 'apple',
    review_id = if(id_rank(review_id) > 0, 'apple-' || review_id, review_id),
    former_id = if(id_rank(review_id) > 0, review_id, former_id)
where rowid in (
    select old.version_rowid from old_versions as old
    semi join batch
        on
            old.app_id = batch.app_id
            and old.reviewed_at = batch.reviewed_at
            and old.text_key = batch.text_key
            and batch.store = 'apple'
    where old.may_be_from_apple
);

-- One row per version whose text needs correction; the input of replace_texts.sql.
-- The three branches find an extra first line by review id, an extra first line by content, and an
-- @-mention that was masked as "[email]".
create or replace temp table rewritten_texts as
with pairs as (
    select
        old.*,
        batch.text as new_text,
        batch.text_key as new_text_key
    from old_versions as old
    inner join batch on old.review_id = batch.review_id and old.stars = batch.stars
    where
        (old.text_key = batch.text_key and ends_with(old.text, chr(10) || batch.text))
        or (batch.text is null and old.reviewed_at::date = batch.reviewed_at::date)
    union all
    select
        old.*,
        batch.text as new_text,
        batch.text_key as new_text_key
    from old_versions as old
    inner join batch
        on
            old.app_id = batch.app_id
            and old.reviewed_at::date = batch.reviewed_at::date
            and old.stars = batch.stars
            and old.text_key = batch.text_key
    where batch.store = 'play' and ends_with(old.text, chr(10) || batch.text)
    union all
    select
        old.*,
        batch.text as new_text,
        batch.text_key as new_text_key
    from old_versions as old
    inner join batch on old.app_id = batch.app_id and old.reviewed_at = batch.reviewed_at
    where
        contains(old.text, '[email]')
        and contains(batch.text, '@')
        and old.text = regexp_replace(batch.text, '[\pL\pN_.+%-]+ ?@ ?[\w.-]*\w', '[email]', 'g')
)

select distinct on (version_rowid)
    version_rowid,
    review_id,
    text as old_text,
    new_text,
    new_text_key,
    ends_with(text, coalesce(chr(10) || new_text, '')) as is_personal_data
from pairs
where text is not null;
