-- Finds the stored versions that came from a source without authors, and whose text the view
-- `batch` has with the author's name masked. `matches` comes from match_by_id.sql.
--
-- One row per such version; the input of replace_texts.sql.
create or replace temp table rewritten_texts as
select distinct on (matches.version_rowid)
    matches.version_rowid,
    existing.review_id,
    existing.text as old_text,
    batch.text as new_text,
    existing.text_key as new_text_key,
    true as is_personal_data
from batch
inner join matches on batch.position = matches.position
inner join review_versions as existing on matches.version_rowid = existing.rowid
where
    contains(batch.text, '[name]')
    and len(string_split(batch.text, '[name]')) > len(string_split(existing.text, '[name]'))
order by batch.text;
