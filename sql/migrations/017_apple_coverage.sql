-- Empty pages of Apple's feed were taken for its end, so coverage could precede the oldest review
-- that was fetched. Without checkpoints, the next run fetches each feed's 500 reviews again.
update coverage set
    first_day = greatest(first_day, coalesce(
        (
            select min(versions.reviewed_at)::date
            from review_versions as versions
            where versions.app_id = coverage.app_id and versions.source = 'apple'
        ),
        last_day + 1
    ))
where source = 'apple' and import_id is null;

delete from coverage
where last_day < first_day;

delete from bookmarks
where source = 'apple';
