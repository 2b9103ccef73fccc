-- Adds content matches to `matches`, for one time precision in seconds (the variable `unit`) and
-- one id rank (`rank`): from 0 for a missing or synthetic id to 3 for a store's public id.
-- This is a multiset match: the nth batch row with a given app, store, time, rating and text
-- matches the nth such stored version. Different ids of the same nonzero rank, such as a vendor's
-- and the store's, match only if `may_have_other_id` is true and the batch lacks the stored id.
-- `matches`, `unmatched_rows` and `stored_versions` come from match_by_id.sql.
insert into matches
with batch_rows as (
    select
        position,
        (app_id, store, epoch(reviewed_at)::bigint // getvariable('unit'), stars, text_key)
            as content,
        row_number() over (
            partition by content order by reviewed_at, review_id, app_version, replied_at, thumbs_up
        ) as occurrence
    from unmatched_rows
    where id_rank(review_id) = getvariable('rank')
),

candidates as (
    select
        version_rowid,
        (app_id, store, epoch(reviewed_at)::bigint // getvariable('unit'), stars, text_key)
            as content,
        row_number() over (
            partition by content
            order by
                id_rank(review_id) = getvariable('rank') asc, id_rank(review_id) desc,
                reviewed_at asc, review_id asc
        ) as occurrence
    from stored_versions
    where
        shared_precision = getvariable('unit')
        and (
            getvariable('rank') = 0
            or id_rank(review_id) <> getvariable('rank')
            or (
                may_have_other_id and review_id not in (
                    select incoming_rows.review_id from incoming_rows
                    where incoming_rows.review_id is not null
                )
            )
        )
        and version_rowid not in (select matches.version_rowid from matches)
)

select
    batch_rows.position,
    candidates.version_rowid
from batch_rows
inner join candidates
    on batch_rows.content = candidates.content and batch_rows.occurrence = candidates.occurrence;
