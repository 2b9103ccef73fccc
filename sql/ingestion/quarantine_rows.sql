-- Inserts the `invalid_rows` (the caller's data frame) that are not yet recorded for the variable
-- `import_id` or, for a scrape (`file_row` is null), by an earlier scrape. Rows are compared by
-- `reason`, `file_row` and `shape`, and `occurrence` numbers the equal ones.
-- `shape` summarises the row. Cells may be misaligned, so only values that cannot be a person's
-- name are stored: a registered app, a store's review id, a timestamp and a small number.
insert into quarantine by name
with summaries as (
    select
        invalid_rows.reason,
        invalid_rows.file_row,
        case when invalid_rows.file_row is null then invalid_rows.app_id else apps.app_id end
            as app_id,
        concat_ws(
            ', ',
            'id ' || coalesce(
                nullif(
                    regexp_extract(invalid_rows.review_id, '^([0-9a-f-]{36}|gp:[\w-]+|apple-\d+)$'),
                    ''
                ),
                'of ' || length(invalid_rows.review_id) || ' characters'
            ),
            'date ' || invalid_rows.reviewed_at,
            case
                when abs(invalid_rows.stars) <= 100 then printf('rating %g', invalid_rows.stars)
            end,
            'text of ' || length(invalid_rows.text) || ' characters'
        ) as shape
    from invalid_rows
    left join apps on invalid_rows.app_id = apps.app_id
),

numbered_rows as (
    select
        *,
        row_number() over (partition by reason, file_row, shape order by app_id) as occurrence
    from summaries
),

recorded_rows as (
    select
        reason,
        file_row,
        shape,
        row_number() over (partition by reason, file_row, shape order by app_id) as occurrence
    from quarantine
    where
        import_id = getvariable('import_id')
        or (file_row is null and app_id in (select summaries.app_id from summaries))
)

select
    numbered_rows.app_id,
    numbered_rows.reason,
    numbered_rows.file_row,
    numbered_rows.shape,
    getvariable('source') as source,
    getvariable('import_id') as import_id,
    date_trunc('second', now()::timestamp) as quarantined_at
from numbered_rows
anti join recorded_rows
    on
        numbered_rows.reason = recorded_rows.reason
        and numbered_rows.file_row is not distinct from recorded_rows.file_row
        and numbered_rows.shape = recorded_rows.shape
        and numbered_rows.occurrence = recorded_rows.occurrence;
