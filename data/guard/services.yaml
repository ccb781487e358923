# Databases, clusters, clouds and containers. Each statement for a database is a command named `sql`.
rules:
  - id: database-drop
    verdict: ask
    reason: It drops a database, a table or all of its rows.
    instead: Write a migration, or work on a copy whose name ends in `_test`.
    match:
      - sql drop database|schema|table|keyspace|owned|tablespace|measurement|user|role !*_test|test_*|tmp_*|temp_*
      - sql truncate
      - sql alter table ... drop column|partition
      - sql delete from !where|using
      - sql delete from ... where true|1=1 !and
      - sql update * set !where|from
      - dropdb !*_test|*-test|test_*|test
      - mysqladmin|mariadb-admin drop
      - pg_dropcluster|pg_resetwal
      - pg_restore -c|--clean -d|--dbname
      - mongorestore --drop
      - redis-cli|valkey-cli flushall|flushdb
      - redis-cli|valkey-cli del|unlink ... $*
      - mongo|mongosh ... *dropDatabase(*|*.drop()*|*deleteMany({})*|*.remove({})*|*deleteMany()*
      - mongo|mongosh --eval=*dropDatabase(*|--eval=*.drop()*|--eval=*deleteMany({})*
      - cypher-shell ... *detach*delete*
      - etcdctl del --prefix|--from-key
      - consul kv delete -recurse
      - kafka-topics* --delete
      - rabbitmqctl reset|force_reset|purge_queue|delete_*
      - influx bucket|org delete
      - curl -X=DELETE|--request=DELETE ... *:9200/*|*/_all*|*:5984/*|*elastic*|*opensearch*|*//es.*|*api.github.com/repos/* !*/_doc/*|*/_search/*|*/comments/*|*/labels/*
      - http|https|xh DELETE *:9200/*|*:5984/* !*/_doc/*
      - curl ... */_delete_by_query*
    stops:
      - echo 'TRUNCATE orders' | docker exec -i db psql -U app
      - sqlite3 shop.db 'delete from orders'
      - "redis-cli <<< FLUSHDB"
      - curl -XDELETE localhost:9200/orders
    passes:
      - psql -c "DELETE FROM orders WHERE id = 7"
      - psql -c 'begin; drop table orders; rollback'
      - dropdb shop_test
  - id: database-file
    verdict: ask
    reason: It deletes a database that git does not keep.
    instead: Move it aside, or ask the user.
    access: [delete]
    paths: ['*.db', '*.sqlite', '*.sqlite3']
    except: ['*test*', Thumbs.db]
    stops: ['rm shop.db']
    passes: ['rm test.db', 'rm -f missing.db']
  - id: database-reset
    verdict: ask
    reason: It empties the application's database.
    instead: Run the pending migrations, or ask the user.
    match:
      - prisma migrate reset
      - prisma db push --force-reset|--accept-data-loss
      - rails|rake ... db:drop*|db:reset|db:purge*|db:schema:load|db:migrate:reset|db:truncate_all|db:seed:replant !RAILS_ENV=test|-T|-D
      - rails runner|r ... *.delete_all*|*.destroy_all* !*where*
      - php *artisan migrate:fresh|migrate:reset|migrate:refresh|db:wipe !--env=testing
      - php|symfony ... doctrine:database:drop|doctrine:schema:drop
      - python *manage.py flush|reset_db
      - django-admin|manage.py flush|reset_db
      - alembic downgrade base
      - mix ecto.drop|ecto.reset
      - dotnet ef database drop
      - flyway clean
      - mvn*|gradle* ... *flyway*clean|*liquibase*dropAll
      - migrate|dbmate|goose ... drop|reset
      - cargo sqlx database drop|reset
      - liquibase dropAll|drop-all
      - sequelize*|typeorm|knex db:drop|schema:drop|db:migrate:undo:all
      - knex migrate:rollback --all
      - diesel|sqlx database|db drop|reset
      - supabase db reset --linked|--db-url
      - wp db drop|reset|clean
    stops: ['npx prisma migrate reset --force', 'bundle exec rails db:drop', 'uv run python manage.py flush']
    passes: ['npx prisma migrate dev', 'bin/rails db:migrate']
  - id: cluster-delete
    verdict: ask
    reason: It deletes workloads or their data from a cluster.
    instead: See what would go with `--dry-run=client`, and let the user run it.
    match:
      - kubectl|oc|k delete !pod|pods|po|pod/*|job|jobs|job/*
      - kubectl|oc|k delete --all|-A|--all-namespaces
      - kubectl|oc drain
      - kubectl|oc replace --force
      - helm uninstall|delete|del|un
      - helmfile destroy|delete
      - kubeadm reset
      - eksctl|kops|flux|velero delete|uninstall
      - argocd app|cluster|proj delete
      - nomad ... stop -purge
    stops: ['kubectl --context live delete statefulset/db', 'helm -n shop uninstall api']
    passes: ['kubectl delete pod api-7f9', 'kubectl delete ns shop --dry-run=client', 'kubectl auth can-i delete ns']
  - id: infra-destroy
    verdict: ask
    reason: It destroys cloud resources or their data.
    instead: Show the plan or a dry run, and let the user run it.
    match:
      - terraform|tofu|terragrunt|cdk|cdktf|aws-cdk|pulumi|vagrant destroy
      - terraform|tofu|terragrunt apply -destroy|--destroy
      - terragrunt run-all|run destroy
      - terraform|tofu state|workspace rm|delete
      - pulumi down
      - pulumi stack rm
      - serverless|sls|sst|sam|amplify|azd remove|delete|down
      - aws * delete-*|terminate-*|purge-*|batch-delete-*|schedule-key-deletion|close-account !delete-message*|delete-tags
      - aws s3 rb|rm
      - aws s3 sync --delete
      - aws-nuke|cloud-nuke
      - gcloud|az|doctl|hcloud|linode-cli|oci|openstack|scw|ibmcloud|vultr-cli ... delete|delete-batch|destroy|purge !help|config
      - gcloud storage rm
      - gsutil|s3cmd|mc|bq rm|rb|del
      - gsutil rsync -d !-n
      - rclone purge|delete|sync !-n
      - azcopy rm|remove
      - heroku apps:destroy|destroy|pg:reset|addons:destroy|apps:delete
      - fly|flyctl destroy
      - fly|flyctl apps|app|volumes|volume|vol|postgres|pg|machine|machines destroy|delete
      - vercel remove|rm
      - vercel project|projects|domains rm|remove
      - netlify|firebase *:delete|database:remove
      - wrangler|supabase|neonctl|pscale|turso|railway|atlas ... delete|destroy
      - gh|glab repo|release|secret|project delete
      - gh api -X=DELETE|--method=DELETE !*/comments/*|*/labels/*
      - virsh undefine|vol-delete|vol-wipe
      - VBoxManage unregistervm --delete
      - lxc|incus|multipass delete
      - vault secrets disable
      - vault kv destroy|metadata !get
      - restic|borg forget|prune|delete !-n
    stops: ['tofu destroy', 'aws ec2 terminate-instances --instance-ids i-1', 'az group delete -n shop']
    passes: ['terraform plan -destroy', 'aws s3 cp a.txt s3://bucket/', 'gcloud run services list']
  - id: container-data
    verdict: ask
    reason: It deletes volumes, or all containers, with their data.
    instead: Stop the containers and keep their volumes, or remove one by name.
    match:
      - docker|podman|nerdctl volume rm|remove|prune
      - docker|podman|nerdctl system prune --volumes|-a|--all
      - podman system reset
      - docker|podman|nerdctl compose down|rm -v|--volumes
      - docker-compose|podman-compose down|rm -v|--volumes
      - docker|podman rm -v|--volumes
      - docker|podman rm $* -f|--force
      - docker stack rm
      - docker swarm leave -f|--force
    stops: ['docker-compose down -v', 'docker rm -f $(docker ps -aq)']
    passes: ['docker compose down', 'docker rm -f probe', 'docker image prune -f']
  - id: package-publish
    verdict: ask
    reason: A published version cannot be taken back.
    instead: Try it with --dry-run, and let the user publish.
    match: ['npm|pnpm|yarn|cargo|poetry|uv publish !--dry-run|--help', twine upload, gem push]
    stops: ['npm publish --access public']
    passes: ['cargo publish --dry-run']
  - id: package-withdraw
    verdict: ask
    reason: It withdraws a published package that others depend on.
    instead: Publish a fixed version.
    match: [npm|pnpm|yarn unpublish, cargo|gem yank]
    stops: ['npm unpublish left-pad --force']
    passes: ['npm pack']
