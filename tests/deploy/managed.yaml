# The options that fullest.yaml cannot have, since its broker has no token server and no registry.
kafka:
  securityProtocol: SASL_SSL
  saslMechanism: OAUTHBEARER
  oauth:
    tokenUrl: https://login.shop.example/token
    scope: kafka
    extensions: logicalCluster=lkc-1,identityPoolId=pool-2
  awsRegion: eu-west-1
  credentials:
    saslOauthClientId: {name: oauth, key: id}
    saslOauthClientSecret: {name: oauth, key: secret}
schemaRegistry:
  url: http://registry.shop.example:8081/apis/ccompat/v7
  credentials:
    username: {name: registry, key: username}
    password: {name: registry, key: password}
    ca: {name: registry, key: ca.crt}
    cert: {name: registry, key: tls.crt}
    key: {name: registry, key: tls.key}
    keyPassword: {name: registry, key: tls.password}
experiments:
  stories: {arms: any, per_item: true, reward: {by_unit: last}}
sources:
  orders:
    topic: shop.orders
    where: "status == 'paid'"
    rewards: {experiments: [stories], unit: customer.id, reward: 1}
networkPolicy:
  enabled: true
  httpTo: [{ipBlock: {cidr: 10.0.0.0/8}}]
