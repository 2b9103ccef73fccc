-- The incidents that match the selection. A text search (variable q) matches none.
select * from incidents
where
    getvariable('q') is null
    and coalesce(app_id = getvariable('app'), true)
    and coalesce(ended_on >= getvariable('since'), true)
    and coalesce(started_on <= getvariable('until'), true)
    and (getvariable('version') is null or app_version = getvariable('version'))
    and (getvariable('aspect') is null or aspect_id = getvariable('aspect'))
    and (getvariable('incident') is null or incident_id = getvariable('incident'))
    and (
        getvariable('problem') is null
        or problem_id = getvariable('problem')
        or list_contains(other_problem_ids, getvariable('problem'))
    )
order by started_on desc, incident_id asc
