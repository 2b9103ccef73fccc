-- Replaces stored texts with `rewritten_texts.new_text`, in review_versions and labels. The update
-- is in place and creates no version, because the reviewer did not edit the review.
-- The caller creates `rewritten_texts`, with a row per version. A null `new_text` removes the text.
-- If `is_personal_data`, the old text is queued for erasure from the other tables and files.
insert into replaced_texts
select
    review_id,
    old_text,
    new_text
from rewritten_texts
where is_personal_data;

-- An observation has a text only if its title or whitespace differs from the version's.
update sightings set text = null
where text is not null and version_id in (
    select review_versions.version_id from review_versions
    semi join rewritten_texts on review_versions.rowid = rewritten_texts.version_rowid
);

update review_versions set text = rewritten_texts.new_text, text_key = rewritten_texts.new_text_key
from rewritten_texts
where review_versions.rowid = rewritten_texts.version_rowid;

delete from labels
where (review_id, text) in (
    select (rewritten_texts.review_id, rewritten_texts.old_text) from rewritten_texts
    where rewritten_texts.new_text is null
);

update labels set text = rewritten_texts.new_text
from rewritten_texts
where labels.review_id = rewritten_texts.review_id and labels.text = rewritten_texts.old_text;
