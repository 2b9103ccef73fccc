-- Creates the view `batch`, which excludes erased reviews, and returns the number of excluded rows.
--
-- One row per row of `cleaned_rows`, the caller's data frame, in the types of review_versions.
-- `position` is the row's index, and `text_key` a hash of the body without whitespace, taken before
-- the author's name was masked, so that sources with and without authors agree on it. A synthetic
-- id ("noid-...", for which `id_rank` is 0) in a re-imported file is treated as missing.
-- `unmasked_text_key` is null unless the body has a mask.
create or replace temp view received_rows as
select -- noqa: disable=RF03
    position,
    app_id,
    store,
    country,
    reviewed_at,
    stars::tinyint as stars,
    app_version,
    thumbs_up::integer as thumbs_up,
    replied_at,
    case when id_rank(review_id) > 0 then review_id end as review_id,
    nullif(concat_ws(chr(10), nullif(title, ''), nullif(text, '')), '') as text,
    text_key_of(coalesce(key_text, nullif(cleaned_rows.text, ''), title, '')) as text_key,
    text_key_of(nfc_normalize(translate(unmasked_text, chr(13) || chr(160), '')))
        as unmasked_text_key,
    getvariable('precision_seconds') as precision_seconds
from cleaned_rows; -- noqa: enable=RF03

-- One row per received row that is an erased review. An erasure that predates a masking rule has
-- the hash of the unmasked text.
create or replace temp table forgotten_rows as
select
    received_rows.position,
    received_rows.review_id
from received_rows
semi join forgotten_versions as erasures on received_rows.review_id = erasures.review_id
union
select
    received_rows.position,
    received_rows.review_id
from received_rows
inner join forgotten_versions as erasures on received_rows.text_key = erasures.text_key
where is_erased_review(received_rows, erasures) -- noqa: RF02
union
select
    received_rows.position,
    received_rows.review_id
from received_rows
inner join forgotten_versions as erasures on received_rows.unmasked_text_key = erasures.text_key
where is_erased_review(received_rows, erasures); -- noqa: RF02

-- A review that was erased without an id may arrive with one. Record that id, to exclude its edits.
insert into forgotten_versions (review_id)
select distinct forgotten_rows.review_id from forgotten_rows
anti join forgotten_versions on forgotten_rows.review_id = forgotten_versions.review_id
anti join review_versions on forgotten_rows.review_id = review_versions.review_id
where forgotten_rows.review_id is not null;

create or replace temp view batch as
select received_rows.* from received_rows -- noqa: AM04
anti join forgotten_rows on received_rows.position = forgotten_rows.position;

select count(*) from forgotten_rows;
