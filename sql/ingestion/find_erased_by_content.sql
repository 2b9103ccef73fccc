-- One row per stored review that an erasure in `unapplied_erasures` recognises by its text, as
-- ingestion would. A restored backup can hold the review under an id that the erasure lacks.
-- A text whose review was found by id (`erasure_records`) is skipped, so duplicates remain.
select distinct review_versions.review_id
from review_versions
inner join unapplied_erasures on review_versions.text_key = unapplied_erasures.text_key
where
    is_erased_review(review_versions, unapplied_erasures) -- noqa: RF02
    and not exists (
        select 1 from erased_versions
        where
            unapplied_erasures.text_key
            in (erased_versions.text_key, text_key_of(erased_versions.text))
    );
