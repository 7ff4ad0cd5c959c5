import com.google.common.collect.ImmutableList;
import com.google.common.collect.ImmutableMap;
import dev.openfeature.contrib.providers.ofrep.OfrepProvider;
import dev.openfeature.contrib.providers.ofrep.OfrepProviderOptions;
import dev.openfeature.sdk.MutableContext;
import dev.openfeature.sdk.OpenFeatureAPI;
import java.time.Duration;
import java.util.List;

/** Evaluate URL KEY UNIT FLAG...: prints each flag's value, decision id and error code. */
public class Evaluate {
  public static void main(String[] args) throws Exception {
    var options =
        OfrepProviderOptions.builder()
            .baseUrl(args[0])
            .headers(ImmutableMap.of("X-API-Key", ImmutableList.of(args[1])))
            .requestTimeout(Duration.ofMinutes(1))
            .build();
    var api = OpenFeatureAPI.getInstance();
    api.setProviderAndWait(OfrepProvider.constructProvider(options));
    var context = new MutableContext(args[2]).add("device", "phone");
    for (var flag : List.of(args).subList(3, args.length)) {
      var details = api.getClient().getStringDetails(flag, "default", context);
      var id = details.getFlagMetadata().getString("id");
      System.out.println(details.getValue() + " " + id + " " + details.getErrorCode());
    }
    System.exit(0);
  }
}
